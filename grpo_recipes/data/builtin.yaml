# The tools, values and phrasings of the `builtin` dataset. All are model-written.

# The values that each parameter takes.
words:
  city: [Paris, Tokyo, Cairo, Lima, Oslo, Berlin, Madrid, Rome, Dublin, Vienna, Lisbon, Prague, Athens, Seoul, Delhi,
    Sydney, Toronto, Boston, Chicago, Denver, Nairobi, Lagos, Bangkok, Manila, Warsaw, Helsinki, Zurich, Havana,
    Santiago, Istanbul, Dubai, Miami]
  country: [France, Japan, Egypt, Peru, Norway, Germany, Spain, Italy, Ireland, Austria, Portugal, Greece, India,
    Canada, Kenya, Nigeria, Poland, Finland, Cuba, Chile, Brazil, Mexico, Sweden, Vietnam, Morocco, Ghana, Nepal,
    Iceland]
  symbol: [AAPL, MSFT, AMZN, TSLA, NVDA, IBM, INTC, ORCL, NFLX, AMD, SONY, UBER, DIS, NKE, SAP, CSCO]
  word: [apple, river, window, garden, bridge, cloud, candle, forest, mirror, ladder, harbor, pencil, winter, castle,
    engine, island, basket, thunder, pillow, market, shadow, anchor, desert, lantern]
  dish: [pizza, sushi, pasta, tacos, curry, ramen, salad, soup, pancakes, dumplings, lasagna, risotto, falafel, burgers,
    waffles, noodles, paella, chili, bread, brownies]
  topic: [football, climate, space, music, health, travel, science, tennis, energy, movies, history, farming, robots,
    art, chess, fashion, politics, education, oceans, banking]
  contact: [Alice, Omar, Mei, Carlos, Priya, Tom, Sara, Ivan, Nina, Kofi, Laura, Hugo, Emma, Yuki, David, Fatima, Leo,
    Anna, Sam, Rosa, Peter, Maya, Daniel, Grace]
  language: [French, Spanish, German, Italian, Japanese, Korean, Dutch, Polish, Greek, Swedish, Arabic, Hindi]
  day: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
  room: [kitchen, bedroom, office, garage, hallway, bathroom, attic, basement, studio, nursery]
  item: [apples, batteries, pencils, candles, towels, eggs, socks, lemons, notebooks, plates, onions, stamps]
# As the arguments of Python's range.
numbers:
  minutes: [2, 91]
  level: [1, 101]
  order_id: [100, 1000]
  nights: [2, 15]
  amount: [5, 200, 5]
  degrees: [15, 28]
  quantity: [2, 25]

tools:
  - name: get_weather
    description: Weather in a city.
    parameters: [city]
    phrasings:
      - What is the weather in {city}?
      - Is it raining in {city}?
      - Give me the forecast for {city}.
      - How warm is it in {city}?
  - name: get_time
    description: Local time in a city.
    parameters: [city]
    phrasings:
      - What time is it in {city}?
      - Tell me the local time in {city}.
      - How late is it in {city} now?
      - Check the clock for {city}.
  - name: get_population
    description: Population of a country.
    parameters: [country]
    phrasings:
      - How many people live in {country}?
      - What is the population of {country}?
      - Count the inhabitants of {country}.
      - I need the population figure for {country}.
  - name: get_capital
    description: Capital of a country.
    parameters: [country]
    phrasings:
      - What is the capital of {country}?
      - Name the capital city of {country}.
      - Which city is the capital of {country}?
      - Look up the capital for {country}.
  - name: stock_price
    description: Price of a stock.
    parameters: [symbol]
    phrasings:
      - What is {symbol} trading at?
      - Get the stock price of {symbol}.
      - How much is one share of {symbol}?
      - Quote {symbol} for me.
  - name: define_word
    description: Meaning of a word.
    parameters: [word]
    phrasings:
      - What does {word} mean?
      - Define {word}.
      - Look up {word} in the dictionary.
      - Explain the word {word}.
  - name: find_recipe
    description: Recipe for a dish.
    parameters: [dish]
    phrasings:
      - How do I make {dish}?
      - Find a recipe for {dish}.
      - I want to cook {dish} tonight.
      - Teach me to prepare {dish}.
  - name: search_news
    description: News on a topic.
    parameters: [topic]
    phrasings:
      - Any news about {topic}?
      - Show the headlines on {topic}.
      - What is the latest on {topic}?
      - Find recent articles about {topic}.
  - name: call_contact
    description: Phone a contact.
    parameters: [contact]
    phrasings:
      - Call {contact}.
      - Get {contact} on the phone.
      - Please ring {contact} now.
      - Dial {contact} for me.
  - name: set_timer
    description: Start a timer.
    parameters: [minutes]
    phrasings:
      - Set a timer for {minutes} minutes.
      - Count down {minutes} minutes.
      - Alert me in {minutes} minutes.
      - Start a {minutes} minute timer.
  - name: set_volume
    description: Set the speaker volume.
    parameters: [level]
    phrasings:
      - Set the volume to {level}.
      - Turn the sound to {level}.
      - Make the speaker volume {level}.
      - Volume {level}, please.
  - name: track_order
    description: Status of an order.
    parameters: [order_id]
    phrasings:
      - Where is order {order_id}?
      - Track order {order_id}.
      - Has order {order_id} shipped?
      - Give me the status of order {order_id}.
  - name: translate
    description: Translate a word.
    parameters: [word, language]
    phrasings:
      - Translate {word} into {language}.
      - How do you say {word} in {language}?
      - What is the {language} word for {word}?
      - I need {word} in {language}.
  - name: book_hotel
    description: Book a hotel.
    parameters: [city, nights]
    phrasings:
      - Book a hotel in {city} for {nights} nights.
      - I need a room for {nights} nights in {city}.
      - Reserve {nights} nights in {city}.
      - Find me a place to stay in {city}, {nights} nights.
  - name: find_flight
    description: Find a flight.
    parameters: [city, day]
    phrasings:
      - Find a flight to {city} on {day}.
      - I want to fly to {city} on {day}.
      - Any {day} flights to {city}?
      - On {day} I need a plane to {city}.
  - name: send_money
    description: Send money to a contact.
    parameters: [contact, amount]
    phrasings:
      - Send {amount} dollars to {contact}.
      - Pay {contact} {amount} dollars.
      - Transfer {amount} to {contact}.
      - I owe {contact} {amount} dollars, please pay it.
  - name: set_temperature
    description: Heat or cool a room.
    parameters: [room, degrees]
    phrasings:
      - Set the {room} to {degrees} degrees.
      - Make it {degrees} degrees in the {room}.
      - Heat the {room} to {degrees}.
      - I want {degrees} degrees in the {room}.
  - name: add_to_cart
    description: Add an item to the cart.
    parameters: [item, quantity]
    phrasings:
      - Add {quantity} {item} to my cart.
      - Buy {quantity} {item}.
      - Put {item} in the cart, {quantity} of them.
      - I need {quantity} more {item} from the shop.
  - name: plan_meeting
    description: Schedule a meeting.
    parameters: [contact, day]
    phrasings:
      - Schedule a meeting with {contact} on {day}.
      - I want to meet {contact} on {day}.
      - Put {contact} in my calendar for {day}.
      - On {day}, set up a meeting with {contact}.
  - name: find_restaurant
    description: Find a restaurant.
    parameters: [dish, city]
    phrasings:
      - Where can I eat {dish} in {city}?
      - Find a restaurant for {dish} in {city}.
      - Who serves {dish} in {city}?
      - I am in {city} and want to go out for {dish}.

# Only held-out rows use these, so that a test shows more than remembered pairs of a tool and a value.
held_out:
  words:
    city: [London, Moscow, Sofia, Quito, Dakar, Hanoi, Perth, Seattle, Geneva, Milan, Kyoto, Tunis, Glasgow, Bogota]
    country: [China, Turkey, Denmark, Belgium, Hungary, Thailand, Uganda, Bolivia, Jordan, Latvia, Senegal, Croatia,
      Panama, Tunisia]
    symbol: [GOOG, META, PYPL, ADBE, QCOM, SBUX, EBAY, DELL, SHOP, ABNB, PEP, WMT, JPM, XOM]
    word: [meadow, hammer, saddle, valley, button, feather, tunnel, compass, blanket, chimney, orchard, whistle, marble,
      kettle]
    dish: [goulash, omelette, couscous, kebab, muffins, porridge, gnocchi, nachos, quiche, hummus, crepes, biryani,
      fondue, scones]
    topic: [cricket, weather, cars, books, housing, wildlife, cycling, theatre, medicine, shipping, gaming, taxes]
    contact: [Olga, Jamal, Chloe, Ravi, Lucas, Ingrid, Noah, Amara, Felix, Hana, Diego, Zoe]
    language: [Portuguese, Turkish, Finnish, Czech, Danish, Thai, Hebrew, Swahili]
    day: [May 3, June 12, July 21, March 9, October 30, Christmas Eve]
    room: [cellar, lounge, pantry, library, porch, workshop]
    item: [spoons, carrots, erasers, napkins, gloves, peaches, envelopes, sponges]
  numbers:
    minutes: [91, 121]
    level: [101, 121]
    order_id: [1000, 2000]
    nights: [15, 22]
    amount: [200, 300, 5]
    degrees: [8, 15]
    quantity: [25, 40]
  phrasings:
    get_weather: ["Will I need an umbrella in {city}?", "Show the weather report for {city}."]
    get_time: ["What hour is it over in {city}?", "I need the current time for {city}."]
    get_population: ["How large is the population in {country}?", "Tell me how many residents {country} has."]
    get_capital: ["Tell me the capital that {country} has.", "Where does the government of {country} sit?"]
    stock_price: ["Check the share price for {symbol}.", "What does {symbol} stock cost today?"]
    define_word: ["Give me a definition of {word}.", "Tell me the meaning of {word}."]
    find_recipe: ["Show me a way to cook {dish}.", "Which recipe do I need for {dish}?"]
    search_news: ["What do the papers say about {topic}?", "Get me today's {topic} news."]
    call_contact: ["Phone {contact} right away.", "Start a call with {contact}."]
    set_timer: ["Time {minutes} minutes for me.", "I need a timer that runs {minutes} minutes."]
    set_volume: ["Change the loudness to {level}.", "Put the volume at {level}."]
    track_order: ["When will order {order_id} arrive?", "Find my parcel, order {order_id}."]
    translate: ["Put {word} into {language} for me.", "In {language}, what is {word} called?"]
    book_hotel: ["Get me {nights} nights at a hotel in {city}.", "In {city} I want a bed for {nights} nights."]
    find_flight: ["Look for planes to {city} leaving on {day}.", "Can I fly to {city} on {day}?"]
    send_money: ["Give {contact} {amount} dollars from my account.", "Wire {amount} dollars over to {contact}."]
    set_temperature: ["Change the thermostat in the {room} to {degrees}.", "The {room} should be {degrees} degrees."]
    add_to_cart: ["Order {quantity} {item} for me.", "My basket should get {quantity} {item}."]
    plan_meeting: ["Arrange for me to see {contact} on {day}.", "Book time with {contact} for {day}."]
    find_restaurant: ["Suggest a place in {city} that has {dish}.", "Which restaurant in {city} does {dish}?"]
